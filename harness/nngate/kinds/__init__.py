"""The kinds of case. `Case.kind` names a module here, which has a `KIND`."""
