"""Step 5: judge the nodes inside If, Loop and Scan, and inside a function that is wrong."""
