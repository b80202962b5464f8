import inspect
import subprocess
import sys

import demur


def test_the_public_names():
    kinds = ("Batch", "Bundle", "Data", "Demur", "Device", "Input", "Policy", "Service", "Settings")
    classes = {"AsyncClient", "Client", "Decision", "Failure", "Policy", "Predictor"}
    assert set(demur.__all__) == classes | {"evaluate"} | {f"{kind}Error" for kind in kinds}
    assert all(getattr(demur, name).__name__ == name in dir(demur) for name in demur.__all__)


def test_the_two_clients_have_the_same_methods():
    def methods(client):
        names = [name for name in dir(client) if name[0] != "_" and "close" not in name]
        return {name: inspect.signature(getattr(client, name)) for name in names}

    assert methods(demur.Client) == methods(demur.AsyncClient)
    predict = methods(demur.Client)["predict"]
    assert list(predict.parameters) == ["self", "inputs", "ids", "details"]
    assert predict.return_annotation == list[demur.Decision]


def test_a_client_imports_nothing_of_the_server():
    program = (
        "import sys, demur; assert 'httpx' not in sys.modules; demur.Client; "
        "print({'fastapi', 'starlette', 'sqlalchemy', 'uvicorn', 'pandas'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
