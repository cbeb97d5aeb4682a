// One word of Threefry-2x32 with 20 rounds (Salmon and others, "Parallel random numbers: as easy as 1, 2, 3").
fn threefry_u32(key_low: u32, key_high: u32, counter_low: u32, counter_high: u32) -> u32 {
    let keys = vec3(key_low, key_high, key_low ^ key_high ^ 0x1bd11bdau);
    var a = counter_low + keys[0];
    var b = counter_high + keys[1];
    {% for group in range(1, 6) %}
    {% for rotation in ([13, 15, 26, 6] if group is odd else [17, 29, 16, 24]) %}
    a += b;
    b = ((b << {{ rotation }}u) | (b >> {{ 32 - rotation }}u)) ^ a;
    {% endfor %}
    a += keys[{{ group % 3 }}];
    b += keys[{{ (group + 1) % 3 }}] + {{ group }}u;
    {% endfor %}
    return a;
}
