fn exp_f32(x: f32) -> f32 {
    return exp(x);
}

fn log_f32(x: f32) -> f32 {
    return log(x);
}

fn erf_f32(x: f32) -> f32 {
    let t = 1.0 / (1.0 + 0.3275911 * abs(x));
    let tail = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))));
    return sign(x) * (1.0 - tail * exp(-x * x));
}

{% for name in "sin cos tan asin acos atan sinh cosh asinh acosh atanh".split() %}
fn {{ name }}_f32(x: f32) -> f32 {
    return {{ name }}(x);
}

{% endfor %}
fn erfc_f32(x: f32) -> f32 {
    return 1.0 - erf_f32(x);
}

fn tanh_f32(x: f32) -> f32 {
    return tanh(x);
}

fn sigmoid_f32(x: f32) -> f32 {
    return 1.0 / (1.0 + exp(-x));
}

fn log1p_f32(x: f32) -> f32 {
    return select(log(1.0 + x), x - 0.5 * x * x, abs(x) < 1e-3);
}

fn expm1_f32(x: f32) -> f32 {
    return select(exp(x) - 1.0, x + 0.5 * x * x, abs(x) < 1e-3);
}

fn pow_f32(x: f32, y: f32) -> f32 {
    return select(1.0, -1.0, x < 0.0 && y % 2.0 != 0.0) * pow(abs(x), y);
}

fn fmod_f32(a: f32, b: f32) -> f32 {
    return a % b;
}

fn mod_f32(a: f32, b: f32) -> f32 {
    return a - floor(a / b) * b;
}
