"""The HTML page on one run or several, made from their folders' files alone."""
