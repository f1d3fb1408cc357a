"""Plain data as bytes: MessagePack, with one extension for numeric arrays. Decoding never runs code."""

from typing import Any

import numpy as np
from msgspec import msgpack

_ARRAY = 1
_NUMERIC_KINDS = "biuf"


def _encode_numpy(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, np.ndarray) and value.dtype.kind in _NUMERIC_KINDS:
        return msgpack.Ext(_ARRAY, msgpack.encode((value.dtype.str, value.shape, value.tobytes())))
    raise TypeError(f"{type(value).__name__} is not plain data")


_array_decoder = msgpack.Decoder(tuple[str, tuple[int, ...], bytearray])


def _decode_array(code: int, data: memoryview) -> Any:
    dtype, shape, content = _array_decoder.decode(data)
    if code != _ARRAY or np.dtype(dtype).kind not in _NUMERIC_KINDS:
        raise ValueError("not a numeric array")
    return np.frombuffer(content, dtype).reshape(shape)


encode = msgpack.Encoder(enc_hook=_encode_numpy).encode
decode = msgpack.Decoder(ext_hook=_decode_array).decode
