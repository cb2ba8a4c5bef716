"""The likelihood of population means: the rate equations, and measurement noise."""
