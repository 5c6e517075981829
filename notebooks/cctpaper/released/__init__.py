"""The functions that the notebooks of cctlib 0.1 call. Today's notebooks use none of them."""
