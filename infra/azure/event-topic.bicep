metadata description = 'The events of one resource group. Azure allows it only one such topic.'

param name string

resource topic 'Microsoft.EventGrid/systemTopics@2022-06-15' = {
  name: name
  location: 'global'
  identity: { type: 'SystemAssigned' }
  properties: { source: resourceGroup().id, topicType: 'Microsoft.Resources.ResourceGroups' }
}

output principalId string = topic.identity.principalId
