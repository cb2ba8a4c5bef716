"""The ways to answer a question: a module for each, behind one protocol."""
