require "tensorflow"

TF = Tensorflow

def checked
  status = TF.TF_NewStatus
  result = yield status
  raise TF.TF_Message(status) unless TF.TF_GetCode(status).zero?

  result
ensure
  TF.TF_DeleteStatus(status)
end

options = TF.TFE_NewContextOptions
context = checked { |status| TF.TFE_NewContext(options, status) }
inputs = [1.5, 2.25].map { |value| checked { |status| TF.scalar(value, status) } }
op = checked { |status| TF.TFE_NewOp(context, "AddV2", status) }
inputs.each { |input| checked { |status| TF.TFE_OpAddInput(op, input, status) } }
sum = checked { |status| TF.execute(op, status) }

puts "TensorFlow #{TF.TF_Version}: #{checked { |status| TF.value_of(sum, status) }}"

[sum, *inputs].each { |handle| TF.TFE_DeleteTensorHandle(handle) }
TF.TFE_DeleteOp(op)
TF.TFE_DeleteContext(context)
TF.TFE_DeleteContextOptions(options)
