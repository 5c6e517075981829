"""The slider demos."""
