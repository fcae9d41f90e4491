#include "traces/stream.h"

FILE *ub_stream_of_gzip(FILE *inner, ub_error *error)
{
    fclose(inner);
    ub_error_set(error, UB_BAD_INPUT,
                 "this build cannot read gzip; unpack it with gunzip, or install zlib1g-dev and "
                 "build again");
    return NULL;
}
