"""Draw the main table as an SVG bar chart."""

from html import escape

WIDTH, LABELS, BARS, ROW, TOP = 720, 250, 400, 30, 56


def bar_chart(rows):
    """Each row is a label, the measured ratio and its target."""
    scale = BARS / max(max(ratio, target) for _, ratio, target in rows)
    height = TOP + ROW * len(rows) + 8
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" '
        'font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        '<text x="12" y="22" font-weight="bold">'
        "CPU per step: mlagents-envs divided by unity-gym-bridge</text>",
        '<text x="12" y="41" fill="#555">Longer is better. The black mark is the target.</text>',
    ]
    for index, (label, ratio, target) in enumerate(rows):
        y = TOP + ROW * index
        end = LABELS + max(ratio, target) * scale
        parts += [
            f'<text x="12" y="{y + 15}">{escape(label)}</text>',
            f'<rect x="{LABELS}" y="{y}" width="{ratio * scale:.1f}" height="20" fill="#4c8fd6"/>',
            f'<rect x="{LABELS + target * scale - 1:.1f}" y="{y - 2}" width="2" height="24"/>',
            f'<text x="{end + 8:.1f}" y="{y + 15}">{ratio:.1f}x</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])
