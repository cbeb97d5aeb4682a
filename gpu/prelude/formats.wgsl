{# What the other files need to write a function once for both f32 and f64.
   U and I are the integers of the same width. `ln2` is two parts; the first times an exponent is exact. #}
{% set FORMATS = [
    {"T": "f32", "U": "u32", "I": "i32", "width": 32, "mantissa": 23, "bias": 127,
     "ln2": (0.693145751953125, 1.4286068203094173e-06)},
    {"T": "f64", "U": "u64", "I": "i64", "width": 64, "mantissa": 52, "bias": 1023,
     "ln2": (0.6931471805592082, 7.371002565167799e-13)},
] %}
{% set PI = 3.141592653589793 %}

{# Declares `sum` as coefficients[0] + coefficients[1] x + ... #}
{% macro polynomial(T, x, coefficients) -%}
    var sum = {{ T }}({{ coefficients[-1] }});
{%- for coefficient in coefficients[-2::-1] +%}
    sum = sum * {{ x }} + {{ coefficient }};
{%- endfor %}
{% endmacro %}

{# The polynomial whose coefficients are 1/n, or 1/n!, for each of `orders`. #}
{% macro series(T, x, orders, factorial=false) -%}
{% set coefficients = [] %}
{% for order in orders %}
{% set divisor = namespace(value=order) %}
{% for factor in range(2, order) if factorial %}{% set divisor.value = divisor.value * factor %}{% endfor %}
{% set _ = coefficients.append(1 / divisor.value) %}
{% endfor %}
{{ polynomial(T, x, coefficients) -}}
{% endmacro %}
