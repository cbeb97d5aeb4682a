{# Exponentials, logarithms and the functions made from them. WGSL's own promise little relative accuracy, nothing
   about NaN or infinity, and nothing for f64. `opaque` keeps a driver from regrouping a sum whose order matters. #}
{% from "prelude/formats.wgsl" import FORMATS, polynomial, series %}
{% for format in FORMATS %}
{% set T, U, mantissa, bias = format.T, format.U, format.mantissa, format.bias %}
{% set single, ln2_high, ln2_low = T == "f32", format.ln2[0], format.ln2[1] %}
{% set ln2, log2_e, exp_limit = ln2_high + ln2_low, 1.4426950408889634, 105.0 if single else 747.0 %}
// e^r - 1 - r, for |r| up to ln(2) / 2.
fn exp_tail_{{ T }}(r: {{ T }}) -> {{ T }} {
    {{ series(T, "r", range(2, 8 if single else 14), factorial=true) }}
    return r * r * sum;
}

// (m, k) such that e^x = (1 + m) 2^k.
fn exp_parts_{{ T }}(x: {{ T }}) -> vec2<{{ T }}> {
    let bounded = min(max(x, -{{ exp_limit }}), {{ exp_limit }});
    let k = round(bounded * {{ log2_e }});
    let r = opaque_{{ T }}(bounded - k * {{ ln2_high }}) - k * {{ ln2_low }};
    return vec2(opaque_{{ T }}(r + exp_tail_{{ T }}(r)), k);
}

// e^x 2^power, which overflows only if the whole does.
fn scaled_exp_{{ T }}(x: {{ T }}, power: i32) -> {{ T }} {
    let parts = exp_parts_{{ T }}(x);
    return scaled_{{ T }}(1.0 + parts.x, i32(parts.y) + power);
}

fn exp_{{ T }}(x: {{ T }}) -> {{ T }} {
    return keep_nan_{{ T }}(x, scaled_exp_{{ T }}(x, 0));
}

// For x up to 0 that has just been rounded, as in a softmax. The built-in's error is of the same size as that.
fn exp_of_difference_{{ T }}(x: {{ T }}) -> {{ T }} {
    {% if single %}
    return keep_nan_f32(x, select(exp(x), 0.0, x < -87.3));
    {% else %}
    return exp_{{ T }}(x);
    {% endif %}
}

fn expm1_{{ T }}(x: {{ T }}) -> {{ T }} {
    let parts = exp_parts_{{ T }}(max(x, -40.0));
    let k = i32(parts.y);
    let value = scaled_{{ T }}(parts.x + opaque_{{ T }}(1.0 - power_of_two_{{ T }}(-min(k, 64))), k);
    return odd_{{ T }}(x, abs_{{ T }}(value));
}

fn sigmoid_{{ T }}(x: {{ T }}) -> {{ T }} {
    let small = scaled_exp_{{ T }}(-abs(x), 0);
    return keep_nan_{{ T }}(x, select({{ T }}(1.0), small, sign_bit_{{ T }}(x)) / (1.0 + small));
}

fn tanh_{{ T }}(x: {{ T }}) -> {{ T }} {
    let parts = exp_parts_{{ T }}(2.0 * min(abs(x), 20.0));
    let power = power_of_two_{{ T }}(i32(parts.y));
    let grown = opaque_{{ T }}(parts.x * power + opaque_{{ T }}(power - 1.0));
    let near_one = grown > 2.0;
    let ratio = select(grown, {{ T }}(2.0), near_one) / (grown + 2.0);
    return odd_{{ T }}(x, select(ratio, 1.0 - ratio, near_one));
}

fn sinh_{{ T }}(x: {{ T }}) -> {{ T }} {
    let grown = opaque_{{ T }}(expm1_{{ T }}(abs(x)));
    return odd_{{ T }}(x, select(0.5 * (grown + grown / (grown + 1.0)), scaled_exp_{{ T }}(abs(x), -1), abs(x) > 20.0));
}

fn cosh_{{ T }}(x: {{ T }}) -> {{ T }} {
    let half = scaled_exp_{{ T }}(abs(x), -1);
    return keep_nan_{{ T }}(x, half + 0.25 / min(half, 1e20));
}

// (m, k) such that |x| = m 2^k, with m between sqrt(1/2) and sqrt(2).
fn log_parts_{{ T }}(x: {{ T }}) -> vec2<{{ T }}> {
    let subnormal = exponent_{{ T }}(x) == 0;
    let normal = select(abs_{{ T }}(x), {{ T }}(magnitude_{{ T }}(x)), subnormal);
    let fraction = bitcast<{{ T }}>(significand_{{ T }}(normal) | {{ bias * 2 ** mantissa }});
    let high = fraction > {{ 2 ** 0.5 }};
    let k = exponent_{{ T }}(normal) + i32(high) - select({{ bias }}, {{ 2 * bias + mantissa - 1 }}, subnormal);
    return vec2(opaque_{{ T }}(select(fraction, 0.5 * fraction, high)), {{ T }}(k));
}

// ln(m) - 2s, where s = (m - 1) / (m + 1).
fn log_tail_{{ T }}(s: {{ T }}) -> {{ T }} {
    let square = s * s;
    {{ series(T, "square", range(3, 13 if single else 25, 2)) }}
    return opaque_{{ T }}(2.0 * s * square * sum);
}

fn log_{{ T }}(x: {{ T }}) -> {{ T }} {
    let parts = log_parts_{{ T }}(x);
    let f = opaque_{{ T }}(parts.x - 1.0);
    let s = f / (parts.x + 1.0);
    let small = opaque_{{ T }}(log_tail_{{ T }}(s) - s * f + parts.y * {{ ln2_low }});  // 2s is f - sf, and f is exact
    let value = select(x, opaque_{{ T }}(f + small) + parts.y * {{ ln2_high }}, is_finite_{{ T }}(x));
    return select(neg_{{ T }}(infinity_{{ T }}()), select(value, nan_{{ T }}(), sign_bit_{{ T }}(x)), is_nonzero_{{ T }}(x));
}

fn log1p_{{ T }}(x: {{ T }}) -> {{ T }} {
    let sum = opaque_{{ T }}(1.0 + opaque_{{ T }}(x));
    let lost = x - opaque_{{ T }}(sum - 1.0);
    let rough = opaque_{{ T }}(log_{{ T }}(sum));
    let value = select(rough, rough + lost / sum, is_finite_{{ T }}(rough));
    return select(value, x, exponent_{{ T }}(x) < {{ bias - mantissa - 1 }});
}

// For a large x, both of these are ln(2x), and its square would overflow.
fn asinh_{{ T }}(x: {{ T }}) -> {{ T }} {
    let a = abs_{{ T }}(x);
    let large = a > 1e9;
    let value = log1p_{{ T }}(select(a + a * a / (1.0 + sqrt(1.0 + a * a)), a - 1.0, large));
    return odd_{{ T }}(x, select(value, value + {{ ln2 }}, large));
}

fn acosh_{{ T }}(x: {{ T }}) -> {{ T }} {
    let above = opaque_{{ T }}(x - 1.0);
    let large = x > 1e9;
    let value = log1p_{{ T }}(select(above + sqrt_{{ T }}(above * (x + 1.0)), above, large));
    return select(nan_{{ T }}(), select(value, value + {{ ln2 }}, large), less_equal_{{ T }}(1.0, x));
}

fn atanh_{{ T }}(x: {{ T }}) -> {{ T }} {
    let a = abs_{{ T }}(x);
    let edge = select(nan_{{ T }}(), infinity_{{ T }}(), a == 1.0);
    return odd_{{ T }}(x, select(edge, 0.5 * log1p_{{ T }}(2.0 * a / (1.0 - a)), a < 1.0));
}

// ln|x| as an upper half and the rest, which together hold more digits than one float.
fn long_log_{{ T }}(x: {{ T }}) -> vec2<{{ T }}> {
    let parts = log_parts_{{ T }}(x);
    let f = opaque_{{ T }}(parts.x - 1.0);
    let divisor = parts.x + 1.0;
    let divisor_high = upper_half_{{ T }}(divisor);
    let divisor_low = parts.x - opaque_{{ T }}(divisor_high - 1.0);
    let s_high = upper_half_{{ T }}(f / divisor);
    let s_low = (opaque_{{ T }}(f - s_high * divisor_high) - s_high * opaque_{{ T }}(divisor_low)) / divisor;
    let small = opaque_{{ T }}(log_tail_{{ T }}(s_high + s_low) + 2.0 * s_low + parts.y * {{ ln2_low }});
    let whole = parts.y * {{ ln2_high }};
    let high = upper_half_{{ T }}(whole + 2.0 * s_high + small);
    return vec2(high, opaque_{{ T }}(opaque_{{ T }}(opaque_{{ T }}(whole - high) + 2.0 * s_high) + small));
}

// |x|^y for a finite x that is not zero. Only the last addition rounds much, so exact powers come out exact.
fn positive_pow_{{ T }}(x: {{ T }}, y: {{ T }}) -> {{ T }} {
    let logarithm = long_log_{{ T }}(x);
    let bounded = min(max(y, -1e20), 1e20);
    let y_high = upper_half_{{ T }}(bounded);
    let high = opaque_{{ T }}(y_high * logarithm.x);
    let low = opaque_{{ T }}(opaque_{{ T }}(bounded - y_high) * logarithm.x + bounded * logarithm.y);
    let k = round((high + low) * {{ log2_e }});
    let r_high = opaque_{{ T }}(high - k * {{ ln2_high }});
    let r_low = opaque_{{ T }}(low - k * {{ ln2_low }});
    let grown = opaque_{{ T }}(r_high + opaque_{{ T }}(r_low + exp_tail_{{ T }}(r_high + r_low)));
    let beyond = select({{ T }}(0.0), infinity_{{ T }}(), high > 0.0);
    return select(scaled_{{ T }}(1.0 + grown, i32(k)), beyond, abs(high) > {{ exp_limit }});
}

// With the special cases of C's `pow`.
fn pow_{{ T }}(x: {{ T }}, y: {{ T }}) -> {{ T }} {
    let whole = (floor(y) == y) | is_inf_{{ T }}(y);
    let odd = whole & (floor(0.5 * y) != 0.5 * y) & is_finite_{{ T }}(y);
    let ordinary = is_finite_{{ T }}(x) & is_nonzero_{{ T }}(x);
    let extreme = select({{ T }}(0.0), infinity_{{ T }}(), is_nonzero_{{ T }}(x) != sign_bit_{{ T }}(y));
    let size = select(extreme, positive_pow_{{ T }}(x, y), ordinary);
    let undefined = is_nan_{{ T }}(x) | is_nan_{{ T }}(y) | (sign_bit_{{ T }}(x) & ordinary & !whole);
    let value = select(select(size, copy_sign_{{ T }}(size, x), odd), nan_{{ T }}(), undefined);
    return select(value, {{ T }}(1.0), equal_{{ T }}(x, 1.0) | !is_nonzero_{{ T }}(y));
}

// The polynomial is a Chebyshev interpolant of erfc(a) e^(a^2) (a + centre).
fn erfc_{{ T }}(x: {{ T }}) -> {{ T }} {
    {% set centre = 3.0 if single else 4.0 %}
    let a = min(abs(x), {{ 10.5 if single else 27.5 }});
    let inverse = 1.0 / (a + {{ centre }});
    let u = (a - {{ centre }}) * inverse;
    {{ polynomial(T, "u", [
        1.07400691, -0.883394464, 0.590228447, -0.310466518, 0.119527078, -0.0268374257, -0.00121720932,
        0.00307963215, -0.000497142238, -0.000333150355] if single else [
        1.095995661000491, -0.9765487290808821, 0.7732087022652375, -0.5408538313132207, 0.3308515878779825,
        -0.17401093724042524, 0.07638151491000642, -0.026370053332541235, 0.0061120556477607425,
        -0.00028095893420234937, -0.00045505263527494783, 0.0001768131875167485, -3.635338935865469e-06,
        -1.8862141788750368e-05, 4.694725890285188e-06, 1.4269062796438086e-06, -8.464456189715969e-07,
        -7.912789673646787e-08, 1.2408010985923537e-07, 3.5265157733176998e-09, -1.5224847883687636e-08,
        -6.973176548183894e-10, 8.892365082453874e-10]) }}
    let tail = sum * inverse * scaled_exp_{{ T }}(-a * a, 0);
    return keep_nan_{{ T }}(x, select(tail, 2.0 - tail, sign_bit_{{ T }}(x)));
}

// erf(x) / x for |x| up to 1: a Chebyshev interpolant for f32, Taylor's series for f64.
fn erf_ratio_{{ T }}(square: {{ T }}) -> {{ T }} {
    {% set taylor = [1.1283791670955126] %}
    {% for n in range(1, 18) %}{% set _ = taylor.append(-taylor[-1] * (2 * n - 1) / (n * (2 * n + 1))) %}{% endfor %}
    {{ polynomial(T, "square", [
        1.12837917, -0.376126267, 0.112835947, -0.026854212, 0.00518908742, -0.000801686429, 7.87587506e-05
    ] if single else taylor) }}
    return sum;
}

fn erf_{{ T }}(x: {{ T }}) -> {{ T }} {
    let a = abs(x);
    {% if single %}
    // Cheaper than `erfc`, for GELU: an interpolant of log2(erfc(a)). The builtin's error is small beside 1.
    let beyond = min(a, 4.0) - 1.0;
    {{ polynomial(T, "beyond", [
        -2.66841717, -3.80720509, -1.21648645, -0.0595996577, 0.0140410843, -0.00261048287, 0.000323207677,
        -1.91479706e-05]) }}
    let tail = exp2(sum);
    {% else %}
    let tail = erfc_f64(a);
    {% endif %}
    return keep_nan_{{ T }}(x, copy_sign_{{ T }}(select(1.0 - tail, a * erf_ratio_{{ T }}(a * a), a < 1.0), x));
}

{% endfor %}
