#include "traces/placement/document.h"

bool ub_document_parse_yaml(ub_document *document, const char *text, size_t length, ub_error *error)
{
    (void)document;
    (void)text;
    (void)length;
    return ub_bad_input(error, "it is not JSON or .npy, and this build cannot read YAML; install "
                               "libyaml-dev and build again");
}
