{# Floats of under 32 bits, converted by their bits: drivers choose their own rounding, and flush subnormals.
   A format is its width, mantissa bits and bias, and the codes of its largest value, of what overflows
   (infinity, NaN or the largest again) and of NaN. Where NaN is the code of -0, there is no -0. #}
// Shifts right, rounding to nearest and ties to even.
fn drop_bits(bits: u32, count: u32) -> u32 {
    return (bits + (1u << (count - 1u)) - 1u + ((bits >> count) & 1u)) >> count;
}

// A NaN keeps as much of its payload as fits, so that a value survives decoding and encoding bit for bit.
fn nan_payload(x: f32, mantissa: u32) -> u32 {
    let payload = extractBits(bitcast<u32>(x), 23u - mantissa, mantissa);
    return select(payload, 1u << (mantissa - 1u), payload == 0u);
}

fn encode_float(x: f32, width: u32, mantissa: u32, bias: u32, largest: u32, overflow: u32, nan: u32) -> u32 {
    let bits = magnitude_f32(x);
    let exponent = max(bits >> 23u, 1u);
    let significand = bits - ((exponent - 1u) << 23u);
    let lowest = 128u - bias;
    let kept_exponent = max(exponent, lowest);
    let dropped = min(23u - mantissa + kept_exponent - exponent, 31u);
    let code = ((kept_exponent - lowest) << mantissa) + drop_bits(significand, dropped);
    let sign_bit = 1u << (width - 1u);
    let negative = bitcast<i32>(x) < 0 && !(code == 0u && overflow == sign_bit);
    let has_infinity = overflow > largest && overflow != nan;
    let as_nan = select(nan, overflow | nan_payload(x, mantissa), has_infinity);
    return select(select(code, overflow, code > largest), as_nan, is_nan_f32(x)) | select(0u, sign_bit, negative);
}

fn decode_float(word: u32, width: u32, mantissa: u32, bias: u32, largest: u32, overflow: u32, nan: u32) -> f32 {
    let code = extractBits(word, 0u, width - 1u);
    let sign = extractBits(word, width - 1u, 1u) << 31u;
    let normal = (code << (23u - mantissa)) + ((127u - bias) << 23u);
    let subnormal = bitcast<u32>(f32(code) * bitcast<f32>((128u - bias - mantissa) << 23u));
    let finite = select(normal, subnormal, code < (1u << mantissa));
    let special = select((code << (23u - mantissa)) | 0x7f800000u, 0x7fc00000u, overflow == nan);
    let is_special = code > largest || (overflow == nan && extractBits(word, 0u, width) == nan);
    return bitcast<f32>(select(finite, special, is_special) | sign);
}

fn encode_float16(x: f32) -> u32 {
    let bits = magnitude_f32(x);
    let normal = min(drop_bits(bits - 0x38000000u, 13u), 0x7c00u);
    let subnormal = u32(round(bitcast<f32>(min(bits, 0x38800000u)) * 0x1p24));
    let code = select(select(normal, subnormal, bits < 0x38800000u), 0x7c00u | nan_payload(x, 10u), is_nan_f32(x));
    return code | ((bitcast<u32>(x) >> 16u) & 0x8000u);
}

// To the nearest float16. Adding 2^13 times the leading power of two leaves room for just its digits.
fn rounded_float16(x: f32) -> f32 {
    let bits = magnitude_f32(x);
    let shifter = bitcast<f32>(clamp(bits & 0x7f800000u, 0x38800000u, 0x47800000u) + (13u << 23u));
    let nearest = bitcast<u32>(opaque_f32(bitcast<f32>(bits) + shifter) - shifter);
    let overflows = bits - 0x477ff000u <= 0x7f800000u - 0x477ff000u;
    return bitcast<f32>(select(nearest, 0x7f800000u, overflows) | (bitcast<u32>(x) ^ bits));
}

fn encode_bfloat16(x: f32) -> u32 {
    let bits = bitcast<u32>(x);
    return select(drop_bits(bits, 16u), (bits >> 16u) | nan_payload(x, 7u), is_nan_f32(x));
}

// A power of two, with no sign and no zero. `carry` is added to the mantissa before that is dropped.
fn e8m0_code(x: f32, carry: u32, saturate: bool) -> u32 {
    let bits = magnitude_f32(x);
    let held = clamp(bits, 0x400000u, 0x7f000000u);
    let normalised = select(held, 2u * held - 0x800000u, held < 0x800000u);
    return select((normalised + carry) >> 23u, 0xffu, is_nan_f32(x) || (held != bits && !saturate));
}

{% for T in ["f32", "f64", "i32", "u32", "i64", "u64"] %}
fn e8m0_code_{{ T }}(x: {{ T }}, carry: {{ T }}, saturate: {{ T }}) -> {{ T }} {
    return {{ T }}(e8m0_code({{ "x" if T == "f32" else "round_to_odd_" ~ T ~ "(x)" }}, u32(carry), saturate > 0));
}

{% endfor %}
fn encode_float8_e8m0fnu(x: f32) -> u32 {
    return e8m0_code(x, 0x400000u, false);
}

fn decode_float8_e8m0fnu(word: u32) -> f32 {
    let code = word & 0xffu;
    return bitcast<f32>((code << 23u) | select(0u, 0x400000u, code == 0u || code == 0xffu));
}
