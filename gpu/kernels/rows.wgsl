{% from "kernels/entry.wgsl" import main with context %}
{% if team > 1 %}
{% for stage in stages %}
var<workgroup> partials{{ loop.index0 }}: array<{{ stage.result.dtype.wgsl }}, {{ threads }}>;
{% endfor %}

{% endif %}
{% set teams = threads // team %}
{{ main(threads) }}
    // A team of {{ team }} shares each row. Neighbouring threads read neighbouring memory.
    let member = thread {{ "/ %d" % teams if rows_adjacent else "%% %d" % team }};
    let row = workgroup * {{ teams }} + thread {{ "%% %d" % teams if rows_adjacent else "/ %d" % team }};
    {% if team == 1 %}
    if row >= {{ rows }} { return; }
    {% endif %}
    {{ declare(row) }}
    {% for stage in stages %}
    {% set total, partials = "total%d" % loop.index0, "partials%d" % loop.index0 %}

    var {{ total }} = {{ stage.identity }};
    for (var step = member; step < {{ stage.steps }}; step += {{ team }}) {
        {{ declare(stage.step) }}
        {{ total }} = {{ stage.combine(total, shader.name_of(stage.value)) }};
    }
    {% if team > 1 %}
    {% set spacing = teams if rows_adjacent else 1 %}
    {{ partials }}[thread] = {{ total }};
    workgroupBarrier();
    for (var half = {{ team // 2 }}; half > 0; half /= 2) {
        if member < half {
            {{ partials }}[thread] = {{ stage.combine(partials ~ "[thread]", partials ~ "[thread + half * %d]" % spacing) }};
        }
        workgroupBarrier();
    }
    {{ total }} = {{ partials }}[thread - member * {{ spacing }}];
    {% endif %}
    let {{ stage.result }} = {{ total }};
    {{ declare(stage.result) }}
    {% endfor %}

    if row >= {{ rows }} { return; }
    for (var step = member; step < {{ steps }}; step += {{ team }}) {
        {{ declare(step) }}
        {{ store(*lanes) }}
    }
}
