"""`tffarm tensorflows`."""

from typing import Annotated

import typer

from tffarm.cli import options
from tffarm.cli.admin_connection import connect_without_worker
from tffarm.cli.environments import find_tensorflow
from tffarm.results import UploadList, readable_size

app = typer.Typer()
commands = typer.Typer(help="Upload, list and remove TensorFlows that are on no index.", no_args_is_help=True)
app.add_typer(commands, name="tensorflows")


@commands.command()
def upload(
    tensorflow: Annotated[str, typer.Argument(metavar="PYTHON|ENVIRONMENT|WHEEL")], as_json: options.Json = False
) -> None:
    """Upload a TensorFlow unless the farm has it, and print the id to give as `against_upload`."""
    from tffarm.client.tensorflows import ensure_uploaded

    source = find_tensorflow(tensorflow)
    with connect_without_worker() as client:
        upload_id = ensure_uploaded(client, source, options.say)
        print(client.tensorflow(upload_id).model_dump_json(indent=2) if as_json else upload_id)


@commands.command("list")
def list_tensorflows(as_json: options.Json = False) -> None:
    """List the uploaded TensorFlows, newest first."""
    with connect_without_worker() as client:
        uploads = client.tensorflows()
    if as_json:
        print(UploadList(tensorflows=uploads).model_dump_json(indent=2))
        return
    for one in uploads:
        traits = [one.platform, one.python and f"Python {one.python}", f"CUDA {one.cuda}" if one.cuda else "CPU"]
        print(f"{one.id}\n  {one.name or 'TensorFlow'} {one.version}, {', '.join(filter(None, traits))}")
        print(f"  {readable_size(one.size)}, uploaded by {one.uploader}, last used on {one.used_at:%Y-%m-%d}")


@commands.command()
def remove(upload_id: Annotated[str, typer.Argument(metavar="ID")], as_json: options.Json = False) -> None:
    """Remove a TensorFlow that you uploaded. What was built against it stays."""
    with connect_without_worker() as client:
        removed = client.remove_tensorflow(upload_id)
    print(
        removed.model_dump_json(indent=2) if as_json else f"Removed {removed.name or 'TensorFlow'} {removed.version}."
    )
