"""The numerical core: kinetics, steady states, linear noise, the master equation and ODE paths."""
