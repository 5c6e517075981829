"""The paper's data sets, as their makers publish them, and two small ones that are built in."""
