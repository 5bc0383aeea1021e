"""Patterns, handles and the choice of back end. Knows no operation and no public class."""
