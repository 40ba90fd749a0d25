"""Is it right, and is it faster?"""
