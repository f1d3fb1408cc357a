"""The stochastic deep Koopman model (SDK) and its fitting.

Equation and section numbers are those of "Stochastic Deep Koopman Model for Quality Propagation Analysis in
Multistage Manufacturing Systems".
"""
