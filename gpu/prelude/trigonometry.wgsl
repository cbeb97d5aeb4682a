{# Trigonometry. WGSL promises its sine and cosine only to 2^-11, and only between -pi and pi. #}
{% from "prelude/formats.wgsl" import FORMATS, PI, series %}
{% set TWO_OVER_PI = "a2f9836e4e441529fc2757d1f534ddc0db6295993c439041fe5163abdebbc561b7246e3a424dd2e006492eea09d1921c"
    ~ "fe1deb1cb129a73ee88235f52ebb4484e99c7026b45f7e413991d639835339f49c845f8bbdf9283b1ff897ffde05980fef2f118b5a0a6d1f"
    ~ "6d367ecf27cb09b74f463f669e5fea2d7527bac7ebe5f17b3d0739f78a5292ea6bfb5fb11f8d5d0856033046fc7b6bab" %}
{% for format in FORMATS %}
{% set T, U, I, width, mantissa, bias = format.T, format.U, format.I, format.width, format.mantissa, format.bias %}
{% set single, half, digits = T == "f32", width // 2, width // 4 %}
// The upper word of a product.
fn multiply_high_{{ U }}(a: {{ U }}, b: {{ U }}) -> {{ U }} {
    let low = {{ U }}({{ 2 ** half - 1 }});
    let first = (a >> {{ half }}u) * (b & low) + (((a & low) * (b & low)) >> {{ half }}u);
    let second = (a & low) * (b >> {{ half }}u) + (first & low);
    return (a >> {{ half }}u) * (b >> {{ half }}u) + (first >> {{ half }}u) + (second >> {{ half }}u);
}

// Word 0 is the whole part. Selecting is faster than an array, which would go to memory.
fn two_over_pi_word_{{ U }}(place: u32) -> {{ U }} {
    var word = {{ U }}(0);
    {% for place in range(7 if single else 19) %}
    word = select(word, 0x{{ TWO_OVER_PI[place * digits:(place + 1) * digits] }}{{ "u" if single else "lu" }}, place == {{ place + 1 }});
    {% endfor %}
    return word;
}

fn two_over_pi_from_{{ U }}(bit: u32, words_on: u32) -> {{ U }} {
    let place = bit / {{ width }} + words_on;
    let shift = bit % {{ width }};
    return (two_over_pi_word_{{ U }}(place) << shift) | ((two_over_pi_word_{{ U }}(place + 1) >> 1u) >> ({{ width - 1 }} - shift));
}

// (r, n) such that |x| = r + n pi/2 modulo 2 pi, with |r| up to pi/4. As Payne and Hanek do, it multiplies in integers
// by just those digits of 2/pi that give neither whole turns nor too little to matter.
fn quarter_turns_{{ T }}(x: {{ T }}) -> vec2<{{ T }}> {
    let digits = significand_{{ T }}(x);
    let bit = u32(exponent_{{ T }}(x) - {{ bias + mantissa + 2 - width }});
    let middle = two_over_pi_from_{{ U }}(bit, 1u);
    let carried = multiply_high_{{ U }}(digits, two_over_pi_from_{{ U }}(bit, 2u));
    let low = digits * middle + carried;
    let high = digits * two_over_pi_from_{{ U }}(bit, 0u) + multiply_high_{{ U }}(digits, middle) + {{ U }}(low < carried);
    let turns = (high + {{ 2 ** (width - 3) }}) >> {{ width - 2 }}u;
    let fraction = (high << 2u) | (low >> {{ width - 2 }}u);
    let flip = bitcast<{{ U }}>(bitcast<{{ I }}>(fraction) >> {{ width - 1 }}u);
    let size = ({{ T }}(fraction ^ flip) + {{ T }}((low << 2u) ^ flip) * {{ 0.5 ** width }}) * {{ PI / 2 * 0.5 ** width }};
    return select(vec2(select(size, -size, flip != 0), {{ T }}(u32(turns))), vec2(abs(x), 0.0), abs(x) < {{ PI / 4 }});
}

fn small_sin_{{ T }}(r: {{ T }}) -> {{ T }} {
    let square = -r * r;
    {{ series(T, "square", range(3, 11 if single else 19, 2), factorial=true) }}
    return r + opaque_{{ T }}(r * square * sum);
}

fn small_cos_{{ T }}(r: {{ T }}) -> {{ T }} {
    let square = -r * r;
    {{ series(T, "square", range(2, 12 if single else 18, 2), factorial=true) }}
    return 1.0 + square * sum;
}

// sin(r + turns pi/2)
fn turned_sin_{{ T }}(r: {{ T }}, turns: i32) -> {{ T }} {
    let value = select(small_sin_{{ T }}(r), small_cos_{{ T }}(r), (turns & 1) != 0);
    return select(value, -value, (turns & 2) != 0);
}

// sin(|x| + turns pi/2)
fn shifted_sin_{{ T }}(x: {{ T }}, turns: i32) -> {{ T }} {
    let reduced = quarter_turns_{{ T }}(x);
    return select(nan_{{ T }}(), turned_sin_{{ T }}(reduced.x, i32(reduced.y) + turns), is_finite_{{ T }}(x));
}

fn sin_{{ T }}(x: {{ T }}) -> {{ T }} {
    return odd_{{ T }}(x, shifted_sin_{{ T }}(x, 0));
}

fn cos_{{ T }}(x: {{ T }}) -> {{ T }} {
    return shifted_sin_{{ T }}(x, 1);
}

fn tan_{{ T }}(x: {{ T }}) -> {{ T }} {
    return odd_{{ T }}(x, div_{{ T }}(shifted_sin_{{ T }}(x, 0), shifted_sin_{{ T }}(x, 1)));
}

// The cosine and sine of a modest number of whole turns, exact at each quarter.
{% for name, turns in [("cos", 1), ("sin", 0)] %}
fn {{ name }}_of_turns_{{ T }}(x: {{ T }}) -> {{ T }} {
    let quarters = round(4.0 * x);
    return turned_sin_{{ T }}(opaque_{{ T }}(4.0 * x - quarters) * {{ PI / 2 }}, i32(quarters) + {{ turns }});
}

{% endfor %}
// The angle of the point (x, y) in the first quadrant, measured from the nearest multiple of pi/4.
fn angle_{{ T }}(x: {{ T }}, y: {{ T }}) -> {{ T }} {
    let flat = y < {{ 2 ** 0.5 - 1 }} * x;
    let steep = x < {{ 2 ** 0.5 - 1 }} * y;
    let rotated = select(select(vec3(x + y, y - x, {{ PI / 4 }}), vec3(y, -x, {{ PI / 2 }}), steep), vec3(x, y, 0.0), flat);
    let slope = div_{{ T }}(rotated.y, rotated.x);
    let square = -slope * slope;
    {{ series(T, "square", range(3, 19 if single else 43, 2)) }}
    return rotated.z + opaque_{{ T }}(slope + opaque_{{ T }}(slope * square * sum));
}

fn atan_{{ T }}(x: {{ T }}) -> {{ T }} {
    return odd_{{ T }}(x, angle_{{ T }}(1.0, min(abs(x), 1e20)));
}

fn asin_{{ T }}(x: {{ T }}) -> {{ T }} {
    let a = abs_{{ T }}(x);
    let value = angle_{{ T }}(sqrt_{{ T }}(opaque_{{ T }}(1.0 - a) * (1.0 + a)), a);
    return odd_{{ T }}(x, select(value, nan_{{ T }}(), a > 1.0));
}

fn acos_{{ T }}(x: {{ T }}) -> {{ T }} {
    let value = angle_{{ T }}(abs(x), sqrt_{{ T }}(opaque_{{ T }}(1.0 - x) * (1.0 + x)));
    return select(nan_{{ T }}(), select(value, {{ PI }} - value, x < 0.0), less_equal_{{ T }}(abs_{{ T }}(x), 1.0));
}

{% endfor %}
