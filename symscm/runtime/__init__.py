"""Model-independent code. Generated files embed the parts of it that they need, as text."""
