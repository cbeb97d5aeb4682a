{% from "kernels/entry.wgsl" import main with context %}
{{ main(threads) }}
    let item = workgroup * {{ threads }} + thread;
    if item >= {{ items }} { return; }
    {{ declare(item) }}
    {% for lanes in stores %}
    {{ store(*lanes) }}
    {% endfor %}
}
