// A host callback that copies two floats out of a running graph, as msprobe's graph dump does.
#include "sim_acl.h"

void save(void *device) {
    float host[2];
    aclrtSetDevice(0);
    aclrtMemcpy(host, sizeof host, device, sizeof host, ACL_MEMCPY_DEVICE_TO_HOST);
}
