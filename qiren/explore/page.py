"""The page's controls, and the server that only this machine can reach."""

import functools
import html
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import gradio as gr
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware

import qiren
from qiren.dnnlib.outputs import SAMPLE, mark
from qiren.explore.scene import BLEND, EDIT, MIX, MODES, Explorer, Scene

_SIZES = (128, 256, 512, 1024)
_MOST_DIRECTIONS, _MOST_DOUBLINGS = 32, 5
_HOSTS = ["127.0.0.1", "localhost"]
# Pictures are not stretched to fill their boxes: Gradio would then misplace a click on them.
_STYLE = "footer {display: none !important}"
# The queue would add a wait to every answer.
_AT_ONCE: dict[str, Any] = {"queue": False, "show_progress": "hidden", "api_visibility": "private"}


def serve(
    explorer: Explorer, port: int | None, browser: bool, announce: Callable[[str], None]
) -> None:
    """Serve the page until Ctrl-C."""
    page = _build(explorer)
    # Under another name, a web site that leads its own to this machine could read the page.
    only_own_names = Middleware(TrustedHostMiddleware, allowed_hosts=_HOSTS)
    try:
        _, url, _ = page.launch(
            server_name=_HOSTS[0],
            server_port=port,
            inbrowser=browser,
            share=False,
            ssr_mode=False,
            run_history=False,
            enable_monitoring=False,
            max_file_size="100mb",
            app_kwargs={"middleware": [only_own_names]},
            css=_STYLE,
            quiet=True,
            prevent_thread_lock=True,
        )
    except OSError as error:
        raise qiren.UserError("the port is not free; choose another with --port") from error
    try:
        announce(url)
        with suppress(KeyboardInterrupt):
            threading.Event().wait()
    finally:
        page.close(verbose=False)


def _build(explorer: Explorer) -> gr.Blocks:
    with gr.Blocks(title="QIREN", analytics_enabled=False, fill_width=True) as page, gr.Row():
        with gr.Column(scale=1):
            own = _source_controls(explorer) | _mode_controls(explorer)
            with gr.Accordion("A photo", open=False, visible=explorer.takes_coordinates):
                finetune = gr.Checkbox(label="Fine-tune the next photo, for a closer match")
                upload = gr.File(label="Photo to project", height=120)
                status, photo = gr.Markdown(), gr.State()
        with gr.Column(scale=2):
            with gr.Row():
                shown = [_image("Drawn afresh", "fresh"), _image("Bicubic enlargement", "bicubic")]
            own |= _view_controls()
            command = gr.Textbox(
                label="Command", elem_id="command", interactive=False, buttons=["copy"], max_lines=6
            )

        inputs = [photo, *own.values()]

        def scene_of(projected: Any, *values: Any) -> Scene:
            given = dict(zip(own, values, strict=True), photo=projected)
            if None in (given["seed"], given["other"]):
                raise qiren.UserError("a seed is a whole number")
            given["layers"] = tuple(sorted(given["layers"]))
            return Scene(**given)

        @_showing_errors
        def draw(*values: Any) -> list[Any]:
            pictures = explorer.pictures(scene := scene_of(*values))
            for picture in pictures:  # So that a saved one is never taken for a real picture.
                picture.info["Software"] = mark(SAMPLE)
            return [*pictures, explorer.command(scene)]

        @_showing_errors
        def project(file: str, snapshot: int, finetune: bool) -> tuple[Any, str]:
            found = explorer.project(Path(file), snapshot, finetune)
            psnr = found.projection.psnr
            return found, f"Matched at {psnr:.1f} dB. Remove the photo to go back to seeds."

        def centre(click: gr.SelectData, *values: Any) -> list[float]:
            scene = scene_of(*values)
            left, top, right, _ = scene.window
            step = (right - left) / scene.size
            return [
                edge + (x + 0.5) * step for edge, x in zip((left, top), click.index, strict=True)
            ]

        changes = [page.load, *(x.change for x in own.values())]
        outputs = [*shown, command]
        gr.on(changes, draw, inputs, outputs, trigger_mode="always_last", **_AT_ONCE)
        asked, found = [upload, own["snapshot"], finetune], [photo, status]
        upload.upload(project, asked, found, api_visibility="private").then(
            draw, inputs, outputs, **_AT_ONCE
        )
        upload.clear(lambda: (None, ""), None, found, **_AT_ONCE).then(
            draw, inputs, outputs, **_AT_ONCE
        )
        for image in shown if explorer.takes_coordinates else shown[1:]:
            image.select(centre, inputs, [own["x"], own["y"]], **_AT_ONCE)
    return page


def _source_controls(explorer: Explorer) -> dict[str, Any]:
    config, names = explorer.first.config, list(explorer.snapshots)
    classes = [
        name for name, count in zip(config.classes, config.class_counts, strict=True) if count
    ]
    last = len(names) - 1
    with gr.Row():
        seed = gr.Number(0, label="Seed", precision=0, minimum=0, min_width=80)
        label = gr.Dropdown(classes, label="Class", visible=bool(classes), min_width=80)
    trunc = gr.Slider(0, 1.5, 0.7, step=0.01, label="Truncation")
    span = f"From {names[0]} to {names[-1]}"
    snapshot = gr.Slider(0, last or 1, last, step=1, label="Snapshot", info=span, visible=last > 0)
    return {"seed": seed, "label": label, "trunc": trunc, "snapshot": snapshot}


def _mode_controls(explorer: Explorer) -> dict[str, Any]:
    config, own = explorer.first.config, dict[str, Any]()
    spaces = ["params", "w", "z"][0 if config.architecture in ("inr", "multiscale") else 1 :]
    layers, directions = range(config.num_ws), min(config.latent_size, _MOST_DIRECTIONS)
    own["mode"] = gr.Radio(MODES, value=Scene.mode, label="Show")
    own["other"] = gr.Number(Scene.other, label="Other seed", precision=0, minimum=0)
    with gr.Group() as blending:
        own["blend"] = gr.Slider(0, 1, Scene.blend, step=0.01, label="Share of the other")
        own["space"] = gr.Radio(spaces, value=spaces[0], label="Space")
    first_half = list(layers[: max(len(layers) // 2, 1)])
    own["layers"] = gr.CheckboxGroup(list(layers), value=first_half, label="Styles from the other")
    with gr.Group() as editing:
        own["direction"] = gr.Slider(0, max(directions - 1, 1), 0, step=1, label="Direction")
        own["amount"] = gr.Slider(-4, 4, 0, step=0.05, label="Standard deviations")

    parts = {
        own["other"]: (BLEND, MIX),
        blending: (BLEND,),
        own["layers"]: (MIX,),
        editing: (EDIT,),
    }
    for part in parts:
        part.visible = False
    own["mode"].change(
        lambda mode: [gr.update(visible=mode in modes) for modes in parts.values()],
        own["mode"],
        list(parts),
        **_AT_ONCE,
    )
    return own


def _view_controls() -> dict[str, Any]:
    with gr.Row():
        zoom = gr.Slider(0, _MOST_DOUBLINGS, 0, step=0.05, label="Zoom", info="In doublings")
        x = gr.Slider(-1, 1, 0, step=0.005, label="Across", info="Or click on a picture")
        y = gr.Slider(-1, 1, 0, step=0.005, label="Down", info="To centre it there")
    size = gr.Radio(_SIZES, value=Scene.size, label="Size in pixels")
    return {"zoom": zoom, "x": x, "y": y, "size": size}


def _image(label: str, name: str) -> gr.Image:
    return gr.Image(
        label=label, elem_id=name, format="png", interactive=False, buttons=["download"]
    )


def _showing_errors(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def run(*values: Any) -> Any:
        try:
            return function(*values)
        except qiren.UserError as error:  # Gradio shows a message as HTML.
            raise gr.Error(html.escape(str(error)), print_exception=False) from error

    return run
