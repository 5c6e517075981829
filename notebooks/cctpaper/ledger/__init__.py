"""The paper's claims, each with a measurement and a verdict."""
