def pandera_schema(contract):
    raise NotImplementedError
