extern "C" void* TF_NewStatus();
extern "C" void* Java_org_tensorflow_Status_allocate() { return TF_NewStatus(); }
