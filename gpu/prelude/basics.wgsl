{# The prelude gives each function that raw WGSL gets wrong one home. `tensor.call("name")` finds `name_<type>`.
   This file: indices, bits, comparisons and integer arithmetic. #}
fn divide_index(i: i32, divisor: i32) -> i32 {
    return i32(u32(i) / u32(divisor));
}

fn floor_divide_index(i: i32, divisor: i32) -> i32 {
    let flip = i >> 31u;
    return divide_index(i ^ flip, divisor) ^ flip;
}

{% for T in ["u32", "i64", "u64"] %}
fn index_from_{{ T }}(x: {{ T }}) -> i32 {
    return i32(clamp(x, {{ T }}({{ -2147483647 if T == "i64" else 0 }}), {{ T }}(2147483647)));
}

{% endfor %}
fn not_bool(x: bool) -> bool {
    return !x;
}

fn xor_bool(a: bool, b: bool) -> bool {
    return a != b;
}

fn min_bool(a: bool, b: bool) -> bool {
    return a & b;
}

fn max_bool(a: bool, b: bool) -> bool {
    return a | b;
}

{% for T, U, suffix, magnitude, infinity in [
    ("f32", "u32", "u", "0x7fffffff", "0x7f800000"), ("f64", "u64", "lu", "0x7fffffffffffffff", "0x7ff0000000000000")] %}
// The first parameter is always zero, which the driver cannot know: it cannot simplify across this.
fn from_bits_{{ T }}(bits: {{ U }}) -> {{ T }} {
    return bitcast<{{ T }}>(bits | {{ U }}(parameters[0].x));
}

fn opaque_{{ T }}(x: {{ T }}) -> {{ T }} {
    return from_bits_{{ T }}(bitcast<{{ U }}>(x));
}

fn magnitude_{{ T }}(x: {{ T }}) -> {{ U }} {
    return bitcast<{{ U }}>(x) & {{ magnitude }}{{ suffix }};
}

fn abs_{{ T }}(x: {{ T }}) -> {{ T }} {
    return bitcast<{{ T }}>(magnitude_{{ T }}(x));
}

fn neg_{{ T }}(x: {{ T }}) -> {{ T }} {
    return bitcast<{{ T }}>(bitcast<{{ U }}>(x) ^ ~{{ magnitude }}{{ suffix }});
}

// Drivers assume that there are no NaNs, so only the bits tell.
fn is_nan_{{ T }}(x: {{ T }}) -> bool {
    return magnitude_{{ T }}(x) > {{ infinity }}{{ suffix }};
}

fn is_inf_{{ T }}(x: {{ T }}) -> bool {
    return magnitude_{{ T }}(x) == {{ infinity }}{{ suffix }};
}

fn is_nonzero_{{ T }}(x: {{ T }}) -> bool {
    return magnitude_{{ T }}(x) != 0{{ suffix }};
}

{% for name, symbol in [("less", "<"), ("less_equal", "<="), ("equal", "==")] %}
fn {{ name }}_{{ T }}(a: {{ T }}, b: {{ T }}) -> bool {
    return (a {{ symbol }} b) & !is_nan_{{ T }}(a) & !is_nan_{{ T }}(b);
}

{% endfor %}
{% for name in ["min", "max"] %}
fn {{ name }}_{{ T }}(a: {{ T }}, b: {{ T }}) -> {{ T }} {
    return select(select({{ name }}(a, b), b, is_nan_{{ T }}(b)), a, is_nan_{{ T }}(a));
}

{% endfor %}
{% endfor %}
{% for T in ["i32", "u32", "i64", "u64"] %}
// A function, because WGSL refuses to compile a division by a literal zero.
fn div_{{ T }}(a: {{ T }}, b: {{ T }}) -> {{ T }} {
    return a / b;
}

// With the dividend's sign. `%` is wrong for negative operands on some drivers.
fn fmod_{{ T }}(a: {{ T }}, b: {{ T }}) -> {{ T }} {
    return a - a / b * b;
}

// With the divisor's sign.
fn mod_{{ T }}(a: {{ T }}, b: {{ T }}) -> {{ T }} {
    let rest = fmod_{{ T }}(a, b);
    return select(rest, rest + b, rest != 0 && ((rest < 0) != (b < 0)));
}

{% set bits = T[1:] | int %}
// WGSL takes the amount modulo the width. Here any other amount shifts every bit out.
fn shift_left_{{ T }}(x: {{ T }}, amount: {{ T }}) -> {{ T }} {
    return select({{ T }}(0), x << u32(amount), u{{ bits }}(amount) < {{ bits }});
}

fn shift_right_{{ T }}(x: {{ T }}, amount: {{ T }}) -> {{ T }} {
    return select((x >> {{ bits - 1 }}u) >> 1u, x >> u32(amount), u{{ bits }}(amount) < {{ bits }});
}

// A negative exponent gives a fraction, which rounds toward zero.
fn pow_{{ T }}(base: {{ T }}, exponent: {{ T }}) -> {{ T }} {
    var product = {{ T }}(1);
    var square = base;
    for (var rest = u{{ bits }}(exponent); rest != 0; rest >>= 1u) {
        product *= select({{ T }}(1), square, (rest & 1) != 0);
        square *= square;
    }
    return select(product, {{ T }}(0), exponent < 0 && abs(base) != 1);
}

{% endfor %}
