"""The grounded CCT, our own model, whose picture is its whole decision."""
