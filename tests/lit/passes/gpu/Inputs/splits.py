import toroid


class Splits(toroid.Choices):
    def splits_factors(self):
        return True
