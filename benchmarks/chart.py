"""Draw the real player's table as an SVG bar chart."""

from html import escape

WIDTH, LABELS, BARS, BAR, GROUP, TOP = 720, 170, 400, 18, 70, 64
SIDES = {"mlagents-envs": "#8a8a8a", "unity-gym-bridge": "#2f74c0", "Limit": "#cfdff0"}


def bar_chart(rows):
    """Each row is a label and, for each of `SIDES`, its rate and its ratio to the first side."""
    scale = BARS / max(ratio for _, bars in rows for _, ratio in bars)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" '
        f'height="{TOP + GROUP * len(rows)}" font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        '<text x="12" y="22" font-weight="bold">Decisions per second from one Unity player</text>',
    ]
    for index, (side, color) in enumerate(SIDES.items()):
        x = LABELS + 150 * index
        parts += [
            f'<rect x="{x}" y="36" width="12" height="12" fill="{color}"/>',
            f'<text x="{x + 18}" y="47">{side}</text>',
        ]
    for group, (label, bars) in enumerate(rows):
        top = TOP + GROUP * group
        parts.append(f'<text x="12" y="{top + BAR + 13}">{escape(label)}</text>')
        for index, ((rate, ratio), color) in enumerate(zip(bars, SIDES.values(), strict=True)):
            y, width = top + BAR * index, ratio * scale
            text = f"{rate:,.0f} ({ratio:.2f}x)" if index else f"{rate:,.0f}"
            parts += [
                f'<rect x="{LABELS}" y="{y}" width="{width:.1f}" height="16" fill="{color}"/>',
                f'<text x="{LABELS + width + 8:.1f}" y="{y + 13}">{text}</text>',
            ]
    return "\n".join([*parts, "</svg>\n"])
