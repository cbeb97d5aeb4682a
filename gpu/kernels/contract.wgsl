{# A workgroup computes one tile of the product. Each thread keeps its share in named vec4 accumulators,
   `sum<row>_<quad>`; the template that extends this one brings the operands to them. #}
{% from "kernels/entry.wgsl" import main with context %}
{% set quads = range(tile.thread_columns // 4) %}
{% block shared %}{% endblock %}
{{ main(tile.threads) }}
    let tile_row = workgroup % {{ row_tiles }};
    let tile_column = workgroup / {{ row_tiles }} % {{ column_tiles }};
    let batch = workgroup / {{ row_tiles * column_tiles }};
    let thread_row = thread / {{ tile.across }};
    let thread_column = thread % {{ tile.across }};
    {{ declare(v.batch, v.tile_row, v.tile_column, v.thread, v.thread_row, v.thread_column) }}
    {% for row in range(tile.thread_rows) %}
    {%+ for quad in quads %}var sum{{ row }}_{{ quad }} = vec4<{{ T }}>(); {% endfor +%}
    {% endfor %}

{% block accumulate %}{% endblock %}

    // One copy of the fused work, however large the tile.
    var sums = array({% for row in range(tile.thread_rows) %}{% for quad in quads %}sum{{ row }}_{{ quad }}, {% endfor %}{% endfor %});
    for (var finished = 0; finished < {{ tile.thread_rows * quads | length }}; finished++) {
        let sum = sums[finished];
        {{ declare(v.finished, *sum_lanes) }}
        {{ store(*lanes) }}
    }
}
