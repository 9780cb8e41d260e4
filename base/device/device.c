#include "base/device/device.h"

void device_close(device *d)
{
    if (d)
        d->ops->close(d);
}

status device_finish(device *d, diag *err)
{
    d->ops->mark(d, 0);
    return d->ops->wait(d, 0, err);
}
