"""What all dialects are made of: types, attributes, the base of ops, and a module's entry and target."""
