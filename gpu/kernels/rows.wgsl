{% from "kernels/entry.wgsl" import main with context %}
{# Runs the caller for each of a thread's steps. Unrolled, the stages share their loads and keep them in registers. #}
{% macro each(walk) %}
{% if walk.counter is none %}
{% for part in walk.parts %}
    {{ caller(part) }}
{% endfor %}
{% else %}
    for (var step = member; step < {{ walk.steps }}; step += {{ team.size }}) {
        {{ declare(walk.counter) }}
        {{ caller(walk.parts[0]) }}
    }
{% endif %}
{% endmacro %}
{% for stage in stages if team.exchanges(stage.result.dtype, "memory") %}
var<workgroup> {{ stage.name }}_shared: array<{{ stage.result.dtype.wgsl }}, {{ team.threads }}>;
{% endfor %}

{{ main(team.threads, subgroups=team.subgroups) }}
    // A team of {{ team.size }} shares each row. Neighbouring threads read neighbouring memory.
    let member = thread / {{ team.spacing }} % {{ team.size }};
    let row = workgroup * {{ team.rows }} + thread {{ "%% %d" % team.rows if team.spacing > 1 else "/ %d" % team.size }};
    {{ declare(row, member) }}
    {% for stage in stages %}
    {% set total = stage.name %}

    var {{ total }} = {{ stage.identity }};
{% call(value) each(stage.walk) %}{{ total }} = {{ stage.combine(shader.name_of(value)) }};{% endcall %}
    {% for distance, ways in team.rounds(stage.result.dtype) %}
    {% if "shuffle" in ways %}
    {{ "if %du < subgroup_size " % distance if "memory" in ways }}{
        {{ total }} = {{ stage.combine("subgroupShuffleXor(%s, %du)" % (total, distance)) }};
    }{{ " else" if "memory" in ways }}
    {% endif %}
    {% if "memory" in ways %}
    {
        {{ total }}_shared[thread] = {{ total }};
        workgroupBarrier();
        {{ total }} = {{ stage.combine("%s_shared[thread ^ %d]" % (total, distance)) }};
        workgroupBarrier();
    }
    {% endif %}
    {% endfor %}
    let {{ stage.result }} = {{ total }};
    {{ declare(stage.result) }}
    {% endfor %}

    if row >= {{ rows }} { return; }
{% call(lanes) each(stores) %}{{ store(*lanes) }}{% endcall %}
}
