"""What is wrong or doubtful in a data set, in words and pictures."""
