"""What both front ends share: the analyzer contract, the record of a trace, and its phases."""
