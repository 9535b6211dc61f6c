def make(n):
    return lambda: sum(range(n))
