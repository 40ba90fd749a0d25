"""The older tools' command lines, put into kernscope's words. Every name here is private."""
