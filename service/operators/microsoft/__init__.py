"""The com.microsoft operators that optimised exports use."""
