{# Floats of under 32 bits. A format is its width, mantissa bits and bias, and the codes of its largest value,
   of what overflows (infinity, NaN or the largest again) and of NaN. Where NaN is the code of -0, there is no -0. #}
fn encode_float(x: f32, width: u32, mantissa: u32, bias: u32, largest: u32, overflow: u32, nan: u32) -> u32 {
    let bits = magnitude_f32(x);
    let exponent = max(bits >> 23u, 1u);
    let significand = bits - ((exponent - 1u) << 23u);
    let lowest = 128u - bias;
    let kept_exponent = max(exponent, lowest);
    let dropped = min(23u - mantissa + kept_exponent - exponent, 31u);
    let rounded = (significand + (1u << (dropped - 1u)) - 1u + ((significand >> dropped) & 1u)) >> dropped;
    let code = ((kept_exponent - lowest) << mantissa) + rounded;
    let sign_bit = 1u << (width - 1u);
    let negative = bitcast<i32>(x) < 0 && !(code == 0u && nan == sign_bit && overflow == nan);
    return select(select(code, overflow, code > largest) | select(0u, sign_bit, negative), nan, is_nan_f32(x));
}

fn decode_float(word: u32, width: u32, mantissa: u32, bias: u32, largest: u32, overflow: u32, nan: u32) -> f32 {
    let code = extractBits(word, 0u, width - 1u);
    let sign = extractBits(word, width - 1u, 1u) << 31u;
    let normal = (code << (23u - mantissa)) + ((127u - bias) << 23u);
    let subnormal = bitcast<u32>(f32(code) * bitcast<f32>((128u - bias - mantissa) << 23u));
    let is_nan = select(code > largest && code != overflow, extractBits(word, 0u, width) == nan, overflow == nan)
        || (overflow == nan && code > largest);
    let finite = select(normal, subnormal, code < (1u << mantissa));
    return bitcast<f32>(select(select(finite, 0x7f800000u, code > largest), 0x7fc00000u, is_nan) | sign);
}
