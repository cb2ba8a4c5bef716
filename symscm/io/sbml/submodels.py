"""Flattens hierarchical models. Other files are read only from the model's own folder."""

from __future__ import annotations

import tempfile
from pathlib import Path
from urllib.parse import unquote, urlparse

import libsbml

from symscm.io.files import read_model_text
from symscm.io.sbml.document import first_error, open_document
from symscm.io.sbml.variation import check_no_variation
from symscm.runtime.errors import SymscmError

MAX_SUBMODELS = 1_000  # each level of nesting multiplies their number


def flatten(document: libsbml.SBMLDocument, folder: Path) -> None:
    """Replace the document's model by one without submodels."""
    plugin = document.getModel().getPlugin("comp")
    if plugin is None or not plugin.getNumSubmodels():
        return
    with tempfile.TemporaryDirectory(prefix="symscm-") as scratch:
        # libSBML would look in the working folder, and read without limits. It gets checked copies.
        _Sources(folder.resolve(), Path(scratch)).redirect(document, folder.resolve())
        _check_instances(document)
        options = libsbml.ConversionProperties()
        options.addOption("flatten comp", True)
        options.addOption("performValidation", False)  # it would refuse faults in units and notes
        options.addOption("abortIfUnflattenable", "requiredOnly")
        document.getErrorLog().clearLog()
        if document.convert(options) != libsbml.LIBSBML_OPERATION_SUCCESS:
            cause = first_error(document) or "Flatten the model with the tool that wrote it."
            raise SymscmError(f"The submodels cannot be joined. {cause}".replace(scratch, ""))


class _Sources:
    """Copies of the files that external model definitions name."""

    def __init__(self, root: Path, scratch: Path) -> None:
        self.root, self.scratch = root, scratch
        self.copies: dict[Path, Path] = {}

    def redirect(self, document: libsbml.SBMLDocument, folder: Path) -> None:
        plugin = document.getPlugin("comp")
        for definition in plugin.getListOfExternalModelDefinitions() if plugin else ():
            definition.setSource(str(self._copy(self._locate(definition.getSource(), folder))))

    def _locate(self, source: str, folder: Path) -> Path:
        address = urlparse(source)
        path = (folder / unquote(address.path)).resolve()
        if address.scheme not in ("", "file") or address.netloc or self.root not in path.parents:
            raise SymscmError(
                f"A submodel comes from {source}, outside the model's folder. Put that file beside "
                "the model, and give its name as the source."
            )
        if not path.is_file():
            raise SymscmError(f"A submodel comes from {source}. Put that file beside the model.")
        return path

    def _copy(self, path: Path) -> Path:
        if path not in self.copies:
            self.copies[path] = self.scratch / f"{len(self.copies)}.xml"
            try:
                document = open_document(read_model_text(path))
                check_no_variation(document.getModel())
            except SymscmError as error:
                raise SymscmError(f"{path.name}: {error}") from None
            self.redirect(document, path.parent)
            libsbml.writeSBMLToFile(document, str(self.copies[path]))
        return self.copies[path]


def _check_instances(document: libsbml.SBMLDocument) -> None:
    """Count the submodels that flattening would make. A model that holds itself has no end."""
    pending, count = [document.getModel()], 0
    while pending:
        model = pending.pop()
        plugin = model.getPlugin("comp")
        for submodel in plugin.getListOfSubmodels() if plugin else ():
            count += 1
            if count > MAX_SUBMODELS:
                raise SymscmError(
                    f"The limit is {MAX_SUBMODELS:,} submodels, and none may hold itself. "
                    "Model a part of this."
                )
            definition = _definition(model.getSBMLDocument(), submodel.getModelRef())
            if definition is None:
                raise SymscmError(
                    f"Submodel {submodel.getId()} refers to {submodel.getModelRef()}, which is not "
                    "defined. Define it."
                )
            pending.append(definition)


def _definition(document: libsbml.SBMLDocument, name: str) -> libsbml.Model | None:
    plugin = document.getPlugin("comp")
    if external := plugin.getExternalModelDefinition(name):
        return external.getReferencedModel()
    main = document.getModel()
    return main if main and main.getId() == name else plugin.getModelDefinition(name)
