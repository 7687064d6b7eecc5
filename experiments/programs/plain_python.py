"""Follows Collatz sequences in one thread, with no numerical library for a setting to act on."""


def steps(number: int) -> int:
    made = 0
    while number > 1:
        number, made = 3 * number + 1 if number % 2 else number // 2, made + 1
    return made


print(f"longest {max(map(steps, range(1, 100_000)))}")
