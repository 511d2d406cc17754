<?xml version='1.0' encoding='utf-8'?>
<testsuites name="nngate" tests="1" time="0.342" failures="0" errors="0">
  <testsuite name="latency: acme==1.0 options-8944fc74 fp32 sim" tests="1" time="0.342" failures="0" errors="0" skipped="0">
    <testcase classname="latency" name="latency/models/tiny,onnx==1.24.0,opset17,batch1,acme,options-8944fc74,fp32,sim" time="0.342" />
  </testsuite>
</testsuites>