"""Programs that run on either library. Each takes the library as its first argument."""

from cases import departures, empty, keys_and_text, numbers, phases, python_function, vocabularies

CASES = {
    module.__name__.removeprefix("cases."): module.CASE
    for module in (numbers, vocabularies, keys_and_text, phases, empty, python_function, departures)
}
