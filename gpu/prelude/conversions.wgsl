{# Conversions between WGSL's own types, and rounding, where drivers differ. #}
{# NaN gives 0, and a value out of range the nearest limit. #}
{% for F in ["f32", "f64"] %}
{% for T, lowest, highest in [
    ("i32", -2 ** 31, 2 ** 31 - 1), ("u32", 0, 2 ** 32 - 1), ("i64", -2 ** 63, 2 ** 63 - 1), ("u64", 0, 2 ** 64 - 1)] %}
{% set suffix = {"i32": "i", "u32": "u", "i64": "li", "u64": "lu"}[T] %}
fn {{ T }}_from_{{ F }}(x: {{ F }}) -> {{ T }} {
    let whole = select({{ T }}(max(x, {{ lowest }}.0)), {{ highest }}{{ suffix }}, x >= {{ highest + 1 }}.0);
    return select(whole, 0{{ suffix }}, is_nan_{{ F }}(x));
}

{% endfor %}
{% endfor %}
{% for kind in "iu" %}
// To 64 bits of the same signedness, as naga extends by the sign of the result. Hidden behind the opaque zero,
// because Mesa 22 gets a comparison with a constant wrong if it sees that the other side was widened.
fn extend_{{ kind }}32(x: {{ kind }}32) -> {{ kind }}64 {
    return {{ kind }}64(x) | {{ kind }}64(parameters[0].x);
}

{% endfor %}
// Subnormals are counted in units of the smallest, because the conversion may flush them.
fn f64_from_f32(x: f32) -> f64 {
    let bits = magnitude_f32(x);
    let size = select(f64(x), f64(bits) * 0x1p-149, bits < 0x800000u);
    return bitcast<f64>(magnitude_f64(size) | (u64(bitcast<u32>(x) >> 31u) << 63u));
}

fn f32_from_f64(x: f64) -> f32 {
    let bits = magnitude_f64(x);
    let size = bitcast<f64>(bits);
    let dropped = u32((bits + 0xffffffflu + ((bits >> 29u) & 1lu)) >> 29u);
    let finite = select(dropped + 0x40000000u, u32(round(size * 0x1p149)), bits < 0x3810000000000000lu);
    let special = select(0x7f800000u, 0x7fc00000u, is_nan_f64(x));
    return bitcast<f32>(select(finite, special, bits >= 0x47f0000000000000lu) | (u32(bitcast<u64>(x) >> 63u) << 31u));
}

// Cuts toward zero and sets the last bit if that lost anything, so that rounding again to fewer bits is still right.
fn round_to_odd_f64(x: f64) -> f32 {
    let nearest = f32_from_f64(x);
    let kept = magnitude_f64(f64_from_f32(nearest));
    let odd = (bitcast<u32>(nearest) - u32(kept > magnitude_f64(x))) | u32(kept != magnitude_f64(x));
    return select(bitcast<f32>(odd), nearest, is_nan_f64(x));
}

fn round_to_odd_u32(x: u32) -> f32 {
    return f32(select(x, (x | ((x & 0xffu) + 0xffu)) & ~0xffu, x >= 0x1000000u));
}

fn round_to_odd_u64(x: u64) -> f32 {
    let shift = 32u - countLeadingZeros(u32(x >> 32u));
    let kept = x >> shift;
    return round_to_odd_u32(u32(kept) | u32((kept << shift) != x)) * bitcast<f32>((127u + shift) << 23u);
}

{% for bits in [32, 64] %}
fn round_to_odd_i{{ bits }}(x: i{{ bits }}) -> f32 {
    let size = round_to_odd_u{{ bits }}(bitcast<u{{ bits }}>(select(x, -x, x < 0)));
    return select(size, -size, x < 0);
}

{% endfor %}
