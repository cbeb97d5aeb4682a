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
