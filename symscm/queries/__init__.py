"""A thin module for each public verb: labels, tables and plots around the generated code."""
