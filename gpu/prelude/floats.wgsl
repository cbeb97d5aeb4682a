{# The parts of a float, and the arithmetic that must be exact: division, square root and remainders. #}
{% from "prelude/formats.wgsl" import FORMATS %}
{% for format in FORMATS %}
{% set T, U, I, width, mantissa, bias = format.T, format.U, format.I, format.width, format.mantissa, format.bias %}
{% set unit, special = 2 ** mantissa, 2 * bias + 1 %}
fn infinity_{{ T }}() -> {{ T }} {
    return from_bits_{{ T }}({{ U }}({{ special * unit }}));
}

fn nan_{{ T }}() -> {{ T }} {
    return from_bits_{{ T }}({{ U }}({{ special * unit + unit // 2 }}));
}

fn is_finite_{{ T }}(x: {{ T }}) -> bool {
    return magnitude_{{ T }}(x) < {{ special * unit }};
}

fn sign_bit_{{ T }}(x: {{ T }}) -> bool {
    return bitcast<{{ I }}>(x) < 0;
}

fn copy_sign_{{ T }}(x: {{ T }}, signed_like: {{ T }}) -> {{ T }} {
    return bitcast<{{ T }}>(magnitude_{{ T }}(x) | (bitcast<{{ U }}>(signed_like) ^ magnitude_{{ T }}(signed_like)));
}

fn keep_nan_{{ T }}(x: {{ T }}, otherwise: {{ T }}) -> {{ T }} {
    return select(otherwise, x, is_nan_{{ T }}(x));
}

// An odd function from its value at |x|. Near zero these functions are the identity, subnormals included.
fn odd_{{ T }}(x: {{ T }}, at_magnitude: {{ T }}) -> {{ T }} {
    let unchanged = is_nan_{{ T }}(x) | (exponent_{{ T }}(x) < {{ bias - mantissa }});
    return select(select(at_magnitude, neg_{{ T }}(at_magnitude), sign_bit_{{ T }}(x)), x, unchanged);
}

// As stored, with the bias.
fn exponent_{{ T }}(x: {{ T }}) -> i32 {
    return i32(magnitude_{{ T }}(x) >> {{ mantissa }}u);
}

// Of a normal number, as an integer.
fn significand_{{ T }}(x: {{ T }}) -> {{ U }} {
    return (bitcast<{{ U }}>(x) & {{ unit - 1 }}) | {{ unit }};
}

// The leading half of the digits. Products of two such halves are exact, fused or not.
fn upper_half_{{ T }}(x: {{ T }}) -> {{ T }} {
    return from_bits_{{ T }}(bitcast<{{ U }}>(x) & ~{{ U }}({{ 2 ** (mantissa // 2 + 1) - 1 }}));
}

fn power_of_two_{{ T }}(power: i32) -> {{ T }} {
    return bitcast<{{ T }}>({{ U }}(power + {{ bias }}) << {{ mantissa }}u);
}

// In two steps, so that the power may be out of range while the result is not.
fn scaled_{{ T }}(x: {{ T }}, power: i32) -> {{ T }} {
    let half = power >> 1u;
    return opaque_{{ T }}(x * power_of_two_{{ T }}(half)) * power_of_two_{{ T }}(power - half);
}

// Corrects an estimate of a / b by the remainder, which integers give exactly. For a square root, b moves with
// the estimate, so the step is half as long. An estimate that is already the nearest float stays.
fn corrected_{{ T }}(estimate: {{ T }}, a: {{ T }}, b: {{ T }}, step_length: {{ T }}) -> {{ T }} {
    let shift = exponent_{{ T }}(a) - exponent_{{ T }}(b) - exponent_{{ T }}(estimate) + {{ bias + mantissa }};
    let digits = significand_{{ T }}(estimate);
    let remainder = {{ T }}(bitcast<{{ I }}>((significand_{{ T }}(a) << u32(shift)) - digits * significand_{{ T }}(b)));
    let divisor = {{ T }}({{ I }}(significand_{{ T }}(b)));
    let before = {{ T }}({{ I }}(digits));
    let after = before + remainder * (step_length / divisor);
    let moved = bitcast<{{ T }}>(bitcast<{{ U }}>(estimate) + bitcast<{{ U }}>(after) - bitcast<{{ U }}>(before));
    let normal = min(exponent_{{ T }}(a), exponent_{{ T }}(b)) > 0;
    let in_range = u32(exponent_{{ T }}(estimate) - 2) < {{ special - 3 }};
    return select(estimate, moved, normal & in_range & (abs(remainder) * (2.0 * step_length) > divisor));
}

// WGSL lets these two be a few ulp off, which would move the floor of 21 / 7.
fn div_{{ T }}(a: {{ T }}, b: {{ T }}) -> {{ T }} {
    return corrected_{{ T }}(a / b, a, b, 1.0);
}

fn sqrt_{{ T }}(x: {{ T }}) -> {{ T }} {
    let estimate = sqrt(x);
    let root = select(corrected_{{ T }}(estimate, x, estimate, 0.5), x, !is_finite_{{ T }}(x) | !is_nonzero_{{ T }}(x));
    return select(root, nan_{{ T }}(), sign_bit_{{ T }}(x) & is_nonzero_{{ T }}(x));
}

// With the dividend's sign: a long division of the significands.
fn fmod_{{ T }}(a: {{ T }}, b: {{ T }}) -> {{ T }} {
    if !is_finite_{{ T }}(a) || is_nan_{{ T }}(b) || !is_nonzero_{{ T }}(b) { return nan_{{ T }}(); }
    if magnitude_{{ T }}(a) < magnitude_{{ T }}(b) { return a; }
    let highest = max(exponent_{{ T }}(a), 1);
    let lowest = max(exponent_{{ T }}(b), 1);
    let divisor = magnitude_{{ T }}(b) - ({{ U }}(lowest - 1) << {{ mantissa }}u);
    var rest = (magnitude_{{ T }}(a) - ({{ U }}(highest - 1) << {{ mantissa }}u)) % divisor;
    for (var left = highest - lowest; left > 0; left -= {{ width - mantissa - 1 }}) {
        rest = (rest << u32(min(left, {{ width - mantissa - 1 }}))) % divisor;
    }
    // Put together from bits, because `mod` must see a subnormal rest that a multiplication might flush to zero.
    let exponent = exponent_{{ T }}({{ T }}(rest)) + lowest - {{ bias + mantissa }};
    let normal = ({{ U }}(exponent - 1) << {{ mantissa }}u) + significand_{{ T }}({{ T }}(rest));
    return copy_sign_{{ T }}(bitcast<{{ T }}>(select(rest << u32(lowest - 1), normal, (exponent > 0) & (rest != 0))), a);
}

// With the divisor's sign.
fn mod_{{ T }}(a: {{ T }}, b: {{ T }}) -> {{ T }} {
    let rest = fmod_{{ T }}(a, b);
    let opposed = is_nonzero_{{ T }}(rest) & (sign_bit_{{ T }}(rest) != sign_bit_{{ T }}(b));
    return copy_sign_{{ T }}(select(rest, rest + b, opposed), b);
}

{% endfor %}
// Halves go to even. Mesa 22's builtin rounds them down for f64, and loses the sign of zero.
fn round_f64(x: f64) -> f64 {
    let below = floor(abs(x));
    let rest = abs(x) - below;
    let up = (rest > 0.5) | ((rest == 0.5) & (floor(0.5 * below) != 0.5 * below));
    return keep_nan_f64(x, copy_sign_f64(select(below, below + 1.0, up), x));
}
