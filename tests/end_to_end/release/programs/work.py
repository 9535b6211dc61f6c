def make(size):
    return lambda: sum(range(size))
